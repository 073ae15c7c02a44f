from wsod.cli import main

main()
