import numpy as np

from fedward_core.training.passes import MAX_IMAGES_PER_PATIENT, deal


def test_passes_hold_each_chosen_patient_once_whole_and_adjacent():
    random = np.random.default_rng(0)
    for _ in range(100):
        rows = int(random.choice([4, 16, 32]))
        owners = random.permutation(np.repeat(np.arange(30), random.choice([0, 1, 1, 2, 5, 40], 30)))
        chosen = np.flatnonzero(np.isin(owners, random.choice(30, random.integers(30))))
        seen = {}
        for layout in deal(owners, chosen, rows):
            assert len(set(layout.images)) == layout.counts.sum() <= rows
            for own in np.split(layout.images, np.cumsum(layout.counts)[:-1]):
                (patient,) = set(owners[own])
                assert patient not in seen
                seen[patient] = len(own)
        sizes = zip(*np.unique(owners[chosen], return_counts=True), strict=True)
        assert seen == {patient: min(size, rows, MAX_IMAGES_PER_PATIENT) for patient, size in sizes}
