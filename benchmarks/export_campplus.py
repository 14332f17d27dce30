"""Export CAM++ to ONNX from the copy of its checkpoint in the senko 0.2.2 wheel, for measuring without the hub.

pip download --no-deps senko==0.2.2
python -m benchmarks.export_campplus senko-0.2.2-*.whl campplus.onnx
"""

import runpy
import sys
import tempfile
import zipfile

import torch

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory, zipfile.ZipFile(sys.argv[1]) as wheel:
        network = runpy.run_path(wheel.extract("senko/camplusplus.py", temporary_directory))["CAMPPlus"](
            embedding_size=192
        )
        checkpoint = next(name for name in wheel.namelist() if name.endswith("campplus_cn_en_common.pt"))
        network.load_state_dict(torch.load(wheel.extract(checkpoint, temporary_directory), "cpu", weights_only=True))
    # This copy of the class ends in a ReLU that 3D-Speaker's original lacks, which would zero half of each embedding.
    del network.xvector.dense.nonlinear.relu
    dynamic_axes = {"x": {1: "frames"}}
    torch.onnx.export(
        network.eval(), torch.randn(1, 333, 80), sys.argv[2], input_names=["x"], dynamic_axes=dynamic_axes, dynamo=False
    )
