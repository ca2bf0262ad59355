from pdtrain.cli.main import main

main()
