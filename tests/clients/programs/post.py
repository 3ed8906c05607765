"""Posts the file `question` with the library named, and prints the answer."""

import importlib
import os
import sys
import urllib.request
from pathlib import Path

URL = "https://api.test/ask"
headers = {"Authorization": f"Bearer {os.environ['API_KEY']}"}
question = Path("question").read_bytes()

if sys.argv[1] == "urllib":
    answer = urllib.request.urlopen(urllib.request.Request(URL, question, headers)).read()
else:
    response = importlib.import_module(sys.argv[1]).post(URL, data=question, headers=headers)
    response.raise_for_status()
    answer = response.content
sys.stdout.buffer.write(answer)
