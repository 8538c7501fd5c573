import torch

from gnnrun.system import buffer_pool
from gnnrun.system.buffer_pool import allocate_buffer, release_buffers


def test_buffer_is_reused_only_after_last_reference_is_dropped():
    release_buffers()
    buffer = allocate_buffer((6, 4)).fill_(1)
    address, row = buffer.data_ptr(), buffer[2].numpy()
    del buffer
    other = allocate_buffer((6, 4)).fill_(2)
    assert other.data_ptr() != address
    assert row.tolist() == [1] * 4
    del row
    assert allocate_buffer((4, 6)).data_ptr() == address


def test_pool_does_not_grow_with_changing_sizes():
    release_buffers()
    for row_count in range(100, 200):
        assert allocate_buffer((row_count, 4)).dtype == torch.float32
    assert sum(map(len, buffer_pool._free_buffers)) == 199 * 4
