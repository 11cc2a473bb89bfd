"""Print the coverage and the efficiency of `solve` on rates whose crossing is known.

Run it from the project's folder, as `python -m scripts.solve_accuracy`. It takes two minutes.
"""

from tests.solving.test_search import RATES, simulate

TIMES = 3000

print("| Problem | Coverage | Squared error over the bound |\n|---|---|---|")
for name, problem in RATES.items():
    coverage, ratio = simulate(*problem, times=TIMES)
    print(f"| {name} | {coverage:.3f} | {ratio:.2f} |", flush=True)
