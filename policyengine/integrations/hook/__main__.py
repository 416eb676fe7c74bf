import socket
import sys

from policyengine.integrations.hook.server import serve

name, config, idle = sys.argv[1:]
serve(socket.socket(fileno=sys.stdin.fileno()), name, config, float(idle))
