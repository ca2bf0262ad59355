import numpy as np

from pdtrain.core.batch import Batch
from pdtrain.data.input.window_rows import WindowRows


def test_a_windows_last_batches_keep_none_of_its_memory():
    labels, keys = np.arange(100, dtype=np.float32), np.arange(200, dtype=np.uint64)
    whole = Batch(labels, labels[:0], labels[:, None], keys, np.int32([]), labels[:0], keys[:0])
    window = WindowRows(whole, [], {})
    batches = [window.take(start, start + 16) for start in range(0, 100, 16)]
    assert [np.shares_memory(each.keys, keys) for each in batches] == [True] * 4 + [False] * 3
    assert np.concatenate([each.keys for each in batches]).tolist() == keys.tolist()
    assert np.concatenate([each.dense for each in batches]).ravel().tolist() == labels.tolist()
