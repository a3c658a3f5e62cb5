"""Methods, backbones and datasets as papers write them. Any other keeps the name that its config gives it."""

METHODS = {
    **{name.lower(): name for name in ("ADE", "CANet", "CAPE", "CGE", "CompCos", "IVR", "OADis", "ProtoProp", "SCEN")},
    **{name.lower(): name for name in ("CAMS", "CoOp", "CSP", "DFSP", "DRPT", "PLID", "RAPR", "SymNet", "Troika")},
    "blend": "Blend",
    "co_cge": "Co-CGE",
    "kg_sp": "KG-SP",
    "clip_zero_shot": "CLIP zero-shot",
    "primitives": "Primitives",
}

# Only the weights that the papers use: published.csv has the same names, and rows are matched by them.
BACKBONES = {
    "microsoft/resnet-18": "ResNet-18",
    "resnet18.tv_in1k": "ResNet-18",
    "vit_base_patch16_224.dino": "DINO ViT-B/16",
    "ViT-L-14-quickgelu": "CLIP ViT-L/14",
}

DATASETS = {
    "cgqa": "C-GQA",
    "clothing16k": "Clothing16K",
    "mit_states": "MIT-States",
    "ut_zappos": "UT-Zappos",
    "vaw_czsl": "VAW-CZSL",
}
