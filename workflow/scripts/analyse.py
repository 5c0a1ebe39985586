from tokentilt.study import job

job.main("reducing", "analyse")
