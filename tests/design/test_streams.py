import hashlib
import pickle

import numpy as np
from scipy import stats

from simstudy.design.streams import stream, stream_key

KEY = stream_key(1, "samples", '{"n": 10}')


def test_a_stream_is_what_the_manual_says():
    key = hashlib.blake2b(b'1\0samples\0{"n": 10}', digest_size=32).digest()
    words = np.frombuffer(hashlib.blake2b(key + (7).to_bytes(8, "little")).digest(), "<u8")

    class Words(np.random.bit_generator.ISeedSequence):
        def generate_state(self, n_words, dtype):
            return words[:n_words]

    expected = np.random.PCG64DXSM(Words()).random_raw(5)
    assert (stream(KEY, 7).bit_generator.random_raw(5) == expected).all()


def test_fault_10_a_late_replication_is_seeded_directly():
    """Were streams reached by stepping or spawning, this one would take centuries."""
    assert stream(KEY, 2**62).random() != stream(KEY, 2**62 + 2**32).random()


def test_first_draws_of_neighbouring_streams_are_uniform_and_unrelated():
    first = np.array([stream(KEY, k).random() for k in range(5000)])
    assert stats.kstest(first, "uniform").pvalue > 0.001
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 4 / np.sqrt(5000)


def test_streams_can_be_spawned_pickled_and_used_by_scipy():
    rng = stream(KEY, 0)
    children = [*rng.spawn(2), *rng.spawn(1)]
    assert len({child.random() for child in children} | {stream(KEY, 1).random()}) == 4
    assert pickle.loads(pickle.dumps(rng)).random() == rng.random()
    points = [stats.qmc.Sobol(2, seed=stream(KEY, 0)).random(4) for _ in range(2)]
    assert (points[0] == points[1]).all()
