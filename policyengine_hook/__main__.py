from policyengine_hook import main

raise SystemExit(main())
