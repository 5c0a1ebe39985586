from tokentilt.study import job

job.main("modelling", "attribute")
