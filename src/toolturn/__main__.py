from toolturn.cli.main import main

main()
