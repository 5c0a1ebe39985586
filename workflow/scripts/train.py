from tokentilt.study import job

job.main("modelling", "train")
