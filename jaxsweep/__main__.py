from jaxsweep.cli.main import main

main()
