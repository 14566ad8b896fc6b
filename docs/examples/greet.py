"""The handler that the Go, TypeScript and grpcurl examples call."""

from tickwell import Context, handler


@handler
def greet(ctx: Context) -> dict[str, str]:
    ctx.log.info("greeting %s", ctx.params["name"])
    return {"greeting": f"Hello, {ctx.params['name']}!"}
