from keepwarm.server.cli import main

raise SystemExit(main())
