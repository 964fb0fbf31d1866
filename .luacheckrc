std = "min"
max_line_length = 120
read_globals = {"slurm"}
globals = {"slurm_job_submit", "slurm_job_modify"}
