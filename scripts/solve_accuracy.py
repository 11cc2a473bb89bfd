"""Print how well `solve` does on curves that are known: smooth, saw-toothed, and in steps.

Run it from the project's folder, as `python -m scripts.solve_accuracy`. It takes a few minutes.
"""

from tests.solving import known

print("| Problem | Coverage | Squared error over the bound | Replications |\n|---|---|---|---|")
for name, problem in known.SMOOTH.items():
    coverage, ratio, n = known.simulate(*problem, times=3000)
    print(f"| {name} | {coverage:.3f} | {ratio:.2f} | {n:,.0f} |", flush=True)

print(
    "\n| Test | Reaches 0.8 at | Stays from | Not monotone | Missed | Replications | From flags |"
)
print("|---|---|---|---|---|---|---|")
for name, test in known.TOOTHED.items():
    first, last = test.crossings(0.8)
    refused, missed, n = known.simulate_teeth(test, 300)
    from_flags = known.simulate_teeth(test, 300, sees_p_values=False)[1]
    shown = f"{first} | {last} | {refused:.2f} | {missed:.2f} | {n:,.0f} | {from_flags:.2f}"
    print(f"| {name} | {shown} |", flush=True)

print("\n| A median of | Coverage of the stretch | Replications |\n|---|---|---|")
for name, problem in known.MEDIANS.items():
    coverage, n = known.simulate_medians(*problem, times=200)
    print(f"| {name} | {coverage:.3f} | {n:,.0f} |", flush=True)
