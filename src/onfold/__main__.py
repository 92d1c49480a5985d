from onfold.cli.main import main

main()
