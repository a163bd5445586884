"""DINOv2-small as a backbone. It is too heavy for a Jetson, but knows animals from few labels, so it
labels for the small networks and teaches them."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

WIDTH, HEADS, DEPTH, PATCH, PRETRAINED_GRID = 384, 6, 12, 14, 37
STRIDE = 16  # pictures are scaled so that a patch covers this
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH, 1e-6), nn.LayerNorm(WIDTH, 1e-6)
        self.qkv, self.project = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.widen, self.narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.gain1, self.gain2 = nn.Parameter(torch.ones(WIDTH)), nn.Parameter(torch.ones(WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(self.norm1(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        x = torch.addcmul(x, self.gain1, self.project(attended))
        return torch.addcmul(x, self.gain2, self.narrow(F.gelu(self.widen(self.norm2(x)))))


class VisionTransformer(nn.Module):
    mean: Tensor
    deviation: Tensor
    positions: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(_IMAGENET_MEAN).view(3, 1, 1), persistent=False)
        self.register_buffer("deviation", torch.tensor(_IMAGENET_DEVIATION).view(3, 1, 1), persistent=False)
        self.register_buffer("positions", torch.zeros(1, WIDTH, PRETRAINED_GRID, PRETRAINED_GRID))
        self.summary_token = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.patches = nn.Conv2d(3, WIDTH, PATCH, PATCH)
        self.blocks = nn.Sequential(*(_Block() for _ in range(DEPTH)))
        self.norm = nn.LayerNorm(WIDTH, 1e-6)

    def forward(self, images: Tensor) -> Tensor:
        """The patches' tokens, as a map."""
        grid = images.shape[2] // STRIDE, images.shape[3] // STRIDE
        scaled = F.interpolate(images, (grid[0] * PATCH, grid[1] * PATCH), mode="bilinear")
        patches = self.patches((scaled - self.mean) / self.deviation)
        tokens = (patches + F.interpolate(self.positions, grid, mode="bicubic")).flatten(2).transpose(1, 2)
        tokens = self.blocks(torch.cat((self.summary_token.expand(len(tokens), 1, -1), tokens), 1))
        return self.norm(tokens[:, 1:]).unflatten(1, grid).permute(0, 3, 1, 2)

    def load_published(self, theirs: dict[str, Tensor]) -> None:
        """Takes the tensors of `facebook/dinov2-small`."""
        positions = theirs["embeddings.position_embeddings"]
        ours = {
            "summary_token": theirs["embeddings.cls_token"] + positions[:, :1],
            "positions": positions[:, 1:].transpose(1, 2).unflatten(2, (PRETRAINED_GRID, -1)),
        }
        modules = {"patches": ["embeddings.patch_embeddings.projection"], "norm": ["layernorm"]}
        for index in range(DEPTH):
            block, layer = f"blocks.{index}", f"encoder.layer.{index}"
            ours |= {f"{block}.gain{n}": theirs[f"{layer}.layer_scale{n}.lambda1"] for n in (1, 2)}
            modules |= {
                f"{block}.norm1": [f"{layer}.norm1"],
                f"{block}.norm2": [f"{layer}.norm2"],
                f"{block}.qkv": [f"{layer}.attention.attention.{part}" for part in ("query", "key", "value")],
                f"{block}.project": [f"{layer}.attention.output.dense"],
                f"{block}.widen": [f"{layer}.mlp.fc1"],
                f"{block}.narrow": [f"{layer}.mlp.fc2"],
            }
        for module, sources in modules.items():
            for kind in ("weight", "bias"):
                ours[f"{module}.{kind}"] = torch.cat([theirs[f"{source}.{kind}"] for source in sources])
        self.load_state_dict(ours)
