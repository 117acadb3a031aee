from streamcheck.commands import main

main()
