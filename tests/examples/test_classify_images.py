import io
from importlib.resources import files

import pytest

import hetero_async as ha
from tests.models import download


@pytest.mark.slow
def test_photographs_get_the_labels_that_pytorch_gives_them():
    pytest.importorskip("torch")
    download("microsoft/resnet-50", "model.safetensors")
    from PIL import Image
    from transformers import AutoModelForImageClassification, ConvNextImageProcessorPil

    from examples import classify_images as example

    photographs = [(files("sklearn.datasets.images") / name).read_bytes() for name in ("flower.jpg", "china.jpg")]
    Image.open(io.BytesIO(photographs[0])).convert("L").save(grey := io.BytesIO(), "JPEG")
    photographs.append(grey.getvalue())
    with ha.compile_model(example.classifier()) as compiled:
        request = compiled.create_infer_request()
        labels = request.infer_sync(photographs)["label"].tolist()
        assert request.infer_sync(photographs[0])["label"].tolist() == labels[:1]
        with pytest.raises(ha.StageError, match="cannot identify image"):
            request.infer_sync(b"no picture")

    module = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    pictures = [Image.open(io.BytesIO(each)).convert("RGB") for each in photographs]
    pixels = ConvNextImageProcessorPil.from_pretrained("microsoft/resnet-50")(pictures, return_tensors="pt")
    best = module(**pixels).logits.argmax(1).tolist()
    assert labels == [module.config.id2label[index] for index in best]
    assert labels[1] == "palace"
