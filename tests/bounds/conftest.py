import pytest


@pytest.fixture(autouse=True)
def usual_stack(request):
    """A checked recursion deepens the stack of a device that other tests overflow on purpose."""
    names = {"device", "device90"} & {*request.fixturenames}
    devices = [*map(request.getfixturevalue, names)]
    yield
    for device in devices:
        limits, stack = device._context.limits, device.get_limit(device.Limit.STACK_SIZE)
        if limits._stack is not None:
            limits._stack = None
            device.set_limit(device.Limit.STACK_SIZE, stack)
