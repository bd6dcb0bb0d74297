from threadkeep._cli import main

main()
