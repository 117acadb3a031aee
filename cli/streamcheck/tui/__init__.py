"""The interactive debugger. It draws what the core works out, and works nothing out itself."""
