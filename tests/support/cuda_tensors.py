"""Tensors that pass for CUDA's, beside the stand-in for the driver."""

from types import SimpleNamespace

import torch


class OnDevice(torch.Tensor):
    """Its memory is the host's, as that of the stand-in is."""

    is_cuda, is_cpu = True, False

    def get_device(self):
        return 0

    def cpu(self):
        return self.as_subclass(torch.Tensor)


def lend_to_torch(gpu, monkeypatch, stream):
    """The stand-in then takes the memory of an `OnDevice` for its own."""

    def data_ptr(tensor):
        storage = torch.empty(0, dtype=torch.uint8).set_(tensor.cpu().untyped_storage())
        gpu.borrowed[storage.data_ptr()] = storage.numpy()
        return tensor.cpu().data_ptr()

    monkeypatch.setattr(OnDevice, "data_ptr", data_ptr)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=stream))
