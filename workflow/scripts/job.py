from tokentilt.study.jobs import start

start.main()
