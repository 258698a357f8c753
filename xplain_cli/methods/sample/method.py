from xplain_cli.methods.method import Method


class Sampler(Method):
    pass
