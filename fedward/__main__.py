from fedward.cli import main

main()
