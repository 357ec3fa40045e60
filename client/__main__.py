from sds.client.cli import main

main()
