from stepward.cli import main

main()
