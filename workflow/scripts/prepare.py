from tokentilt.study import job

job.main("fetching", "prepare")
