from halo_core._cli import main

main()
