"""The end of a process, and forks. `program` holds each to status 0 and an empty stderr."""

import pytest

LOOPS = {
    "launches": ["echo.launch(one, out, 1)", "echo.launch(CudaGrid(1, 1, stream), out, 1)"],
    "waits": ["echo.launch(one, out, 1); device.synchronize()", "stream.synchronize()"],
    "copies": ["out.to_array()", "big.copy_from(host)", "big.copy_to(host)"],
    "queued copies": ["big.copy_to(host[::8], stream=stream); stream.synchronize()"] * 2,
    "callbacks": ["stream.add_callback(lambda: time.sleep(0.001)); time.sleep(0.004)"] * 2,
    "objects": [
        "kept.append(CudaEvent(device))",
        "CudaBuffer(device, 4), CudaBuffer(device, 4, stream), CudaStream(device)",
        "CudaModule(device, '.version 8.0\\n.target sm_75\\n.address_size 64')",
    ],
}


@pytest.mark.parametrize("loops", LOOPS.values(), ids=LOOPS)
def test_exit_under_daemon_threads(device, program, loops):
    script = f"""
        host, kept = np.zeros(25 << 20, "u1"), [CudaEvent(device) for _ in range(5000)]
        big, started = CudaBuffer(device, host.size), threading.Semaphore(0)
        def repeat(code):
            exec(code)
            started.release()
            while True:
                exec(code)
        for code in {loops!r}:
            threading.Thread(target=repeat, args=[compile(code, "", "exec")], daemon=True).start()
            assert started.acquire(timeout=60)
        sys.setswitchinterval(1e-5)
        print("done")
    """
    assert program(device, script) == "done\n"


def test_exit_with_everything_alive_in_a_cycle(device, program):
    script = """
        with CudaGraph.capture(stream) as graph:
            out.copy_from(np.ones(1, "i4"), stream=stream)
        graph.replay()
        class Holder:
            def __del__(self):
                self.buffer.close()
        out.cycle = [out, module, echo, graph, CudaEvent(device), CudaBuffer(device, 4, stream)]
        out.cycle += [Cuda.allocate_pinned_host_buffer(8), holder := Holder()]
        holder.buffer = CudaBuffer(device, 4)
        if not device.is_simulated:
            out.cycle += [CudaLinker(device), CudaTexture(out), out.__dlpack__()]
        echo.launch(one, out, 1)
        CudaGraph.capture(stream).__enter__()
        print("done")
    """
    assert program(device, script) == "done\n"


@pytest.mark.parametrize("order", ["before", "after"])
def test_an_exit_handler_may_queue_a_callback(device, program, order):
    """It may have been registered before the import, and so run after the library's own."""
    register = """
        import atexit
        atexit.register(lambda: stream.add_callback(lambda: time.sleep(0.1) or print("ran")))
    """
    before, after = (register, "") if order == "before" else ("", register)
    assert program(device, after, before) == "ran\n"


FORK = """
        gate, pooled = threading.Event(), CudaBuffer(device, 4, stream)
        CudaBuffer(device, 8, stream).close()
        event = CudaEvent(device)
        with CudaGraph.capture(stream) as graph:
            echo.launch(CudaGrid(1, 1, stream), out, 5)
        stream.add_callback(lambda: gate.wait() and print("called"))
        graph.replay()
        if not os.fork():
            for use in uses():
                try:
                    print("no error from", use(), use.__code__.co_firstlineno)
                except IllegalStateException as error:
                    assert "'spawn'" in str(error), error
            for thing in (out, pooled, event, graph, stream):
                thing.close()
            del echo, module
            sys.exit()
        print(os.wait()[1])
        gate.set()
        print(out.item())
"""


def test_a_forked_child_is_refused_and_harms_nothing(device, program):
    uses = """
        def uses():
            yield from (lambda: echo.launch(one, out, 1), graph.replay, out.to_array, event.record)
            yield from (stream.query, stream.synchronize, device.synchronize)
            yield lambda: out.fill_int(1, 1, stream=stream)
            yield lambda: stream.add_callback(print)
            if not device.is_simulated:
                yield from (device.get_name, device.get_free_memory, Cuda.get_device_count)
                yield from (lambda: CudaBuffer(device, 8, stream), lambda: CudaBuffer(device, 8))
                yield from (lambda: CudaStream(device), lambda: CudaKernel(module, "nothing"))
                yield lambda: Cuda.allocate_pinned_host_buffer(8)
    """
    assert program(device, uses.rstrip() + FORK) == "0\ncalled\n5\n"


def test_an_idle_simulator_works_in_a_forked_child(sim, program):
    script = """
        if not os.fork():
            echo.launch(one, out, 1)
            print(out.item())
            sys.exit()
        print(os.wait()[1], out.item())
    """
    assert program(sim, script) == "1\n0 0\n"
