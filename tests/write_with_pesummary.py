"""Run in pesummary's own environment: it writes one event into the folder given."""

import sys
from pathlib import Path

import numpy as np
from pesummary.utils.samples_dict import SamplesDict

folder = Path(sys.argv[1])
columns = np.random.default_rng(0).uniform([[40], [20], [500]], [[50], [40], [5000]], (3, 100))
samples = SamplesDict(["mass_1", "mass_2", "luminosity_distance"], columns)
prior = "UniformSourceFrame(minimum=100.0, maximum=10000.0, cosmology='Planck15_LAL')"
samples.write(
    package="gw",
    file_format="pesummary",
    filename="mine.h5",
    outdir=str(folder),
    label="mine",
    hdf5=True,
    priors={"analytic": {"mine": {"luminosity_distance": prior}}},
)
np.save(folder / "written.npy", columns)
