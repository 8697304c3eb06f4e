"""The system that this process runs on. No other file asks which one it is."""

import sys

from autotune.system.interface import System

HOST: System
if sys.platform == "win32":
    from autotune.system.windows import Windows

    HOST = Windows()
elif sys.platform == "darwin":
    from autotune.system.macos import MacOS

    HOST = MacOS()
elif sys.platform == "linux":
    from autotune.system.linux import Linux

    HOST = Linux()
else:
    from autotune.system.unix import Unix

    HOST = Unix()
