from augfeed_server.cli import main

main()
