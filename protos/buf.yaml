version: v2
lint:
  use: [STANDARD]
  except:
    # Methods return the resource itself, as Google's API guidelines have it.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_RESPONSE_STANDARD_NAME
  ignore_only:
    # Stream messages are named after who sends them.
    RPC_REQUEST_STANDARD_NAME: [tickwell/internal]
