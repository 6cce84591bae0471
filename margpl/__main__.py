from margpl.cli import main

main()
