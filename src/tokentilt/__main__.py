from tokentilt.cli import main

main()
