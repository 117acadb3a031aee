"""The entry point. vLLM calls it while it is still importing, so it must import nothing."""


def platform_class():
    return "scripted_platform.ScriptedPlatform"
