from kernelpipe.cli import main

main()
