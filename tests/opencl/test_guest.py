"""lowpcl picks its device with sense, and leaves the program around it as it was."""

from types import SimpleNamespace

import children
import pyopencl as cl

from lowpcl.opencl.runtime import devices


def test_a_slow_driver_never_comes_before_a_fast_one(monkeypatch):
    class Device(SimpleNamespace):
        __hash__ = object.__hash__

    def device(name, driver, kind, units, unified=True):
        platform = SimpleNamespace(name=driver)
        sizes = {"max_compute_units": units, "host_unified_memory": unified}
        return Device(name=name, platform=platform, type=kind, **sizes)

    cpu, gpu = cl.device_type.CPU, cl.device_type.GPU
    best_first = [
        device("NVIDIA H100", "NVIDIA CUDA", gpu, 2, unified=False),
        device("Mali-G78", "ARM Platform", gpu, 4),
        device("pthread-Xeon", "Portable Computing Language", cpu, 8),
        device("Xeon", "Intel(R) OpenCL", cpu, 16),
        device("llvmpipe (LLVM 15.0.6, 256 bits)", "rusticl", gpu, 32),
        device("Oclgrind Simulator", "Oclgrind", cpu | gpu, 64),
    ]
    monkeypatch.setattr(devices, "platforms", lambda: {None: best_first[::-1]})
    assert devices.devices() == best_first


def test_first_calls_neither_warn_nor_touch_the_warning_filters():
    """Changing them even for a moment is for good, when threads overlap."""
    code = """
        import warnings

        def refuse(*args, **keywords):
            raise AssertionError("the warning filters were touched")

        x = np.zeros((1, 8, 8, 1), np.int8)
        model = lowpcl.digits_model()
        warnings.simplefilter("error")
        warnings.catch_warnings = warnings.simplefilter = warnings.filterwarnings = refuse
        assert lowpcl.matmul(np.int8([[2]]), np.int8([[3]])).item() == 6
        assert np.array_equal(lowpcl.run(model, x), lowpcl.reference.run(model, x))
    """
    children.run(code)
