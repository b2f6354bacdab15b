"""The jobs that the guidance was tuned on. A held-out batch moves here once it has been read."""

from jobs.tuning import batch_1, batch_2, batch_3, batch_4

JOBS = batch_1.JOBS + batch_2.JOBS + batch_3.JOBS + batch_4.JOBS
