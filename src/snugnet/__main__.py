from snugnet.cli import main

main(prog_name="snugnet")
