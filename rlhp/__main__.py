from rlhp.cli.main import main

main()
