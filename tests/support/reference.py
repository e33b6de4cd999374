"""What transformers makes of a video of which only some tokens are kept."""

from io import BytesIO

import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from benchmarks.harness.video import jpeg, user


class Reference:
    def __init__(self, checkpoint):
        self.processor = AutoProcessor.from_pretrained(checkpoint)
        self.model = AutoModelForImageTextToText.from_pretrained(checkpoint, dtype=torch.float32)

    @torch.no_grad()
    def logprobs(self, frames, kept, question, answer, consecutive=False):
        """`[len(answer), vocabulary]`, given the video tokens at the indices `kept`.

        The whole video, at 1 fps, is embedded and positioned by transformers. Then the
        other tokens are taken out, and text resumes after the largest position left.
        """
        model, count = self.model.model, len(frames)
        pixels = np.stack([Image.open(BytesIO(jpeg(frame))) for frame in frames])
        text = self.processor.apply_chat_template(
            [user({"type": "video"}, question)], add_generation_prompt=True
        )
        metadata = {"fps": 1, "total_num_frames": count, "frames_indices": list(range(count))}
        inputs = self.processor(
            text=[text], videos=[pixels], video_metadata=[metadata], return_tensors="pt"
        )
        positions = model.get_rope_index(**inputs)[0][:, 0]
        features = model.get_video_features(inputs.pixel_values_videos, inputs.video_grid_thw)
        ids = inputs.input_ids[0]
        start, end = (ids == model.config.video_token_id).nonzero()[[0, -1], 0].tolist()
        after = torch.tensor([*ids[end + 1 :], *answer[:-1]])
        embed = model.get_input_embeddings()
        embeds = torch.cat([embed(ids[:start]), features.pooler_output[0][kept], embed(after)])
        positions = torch.cat([positions[:, :start], positions[:, start:][:, kept]], 1)
        following = positions.max() + 1 + torch.arange(len(after)).expand(3, -1)
        positions = torch.cat([positions, following], 1)
        if consecutive:
            positions = torch.arange(len(embeds)).expand(3, -1)
        output = model.language_model(inputs_embeds=embeds[None], position_ids=positions[:, None])
        return self.model.lm_head(output.last_hidden_state[0, -len(answer) :]).log_softmax(-1)
