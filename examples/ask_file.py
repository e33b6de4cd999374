"""Ask about a video file: python examples/ask_file.py VIDEO"""

import base64
import os
import sys
from pathlib import Path

from openai import OpenAI

client = OpenAI(
    base_url=os.getenv("OPENAI_BASE_URL", "http://localhost:8000/v1"),
    api_key=os.getenv("OPENAI_API_KEY", "unused"),
)
model = client.models.list().data[0].id

# For a long file, send an http(s) or file URL instead.
url = "data:video/mp4;base64," + base64.b64encode(Path(sys.argv[1]).read_bytes()).decode()

# The video is read for the first question. The second finds its memory in the cache.
for question in ["What happens in the video?", "What is there at the end?"]:
    content = [{"type": "video_url", "video_url": {"url": url}}, {"type": "text", "text": question}]
    reply = client.chat.completions.create(
        model=model, messages=[{"role": "user", "content": content}], max_tokens=40
    )
    print(question, "->", reply.choices[0].message.content)
