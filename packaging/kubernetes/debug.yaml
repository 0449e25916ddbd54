# For `kubectl debug --custom`: the user and group of the process to look into.
securityContext:
  runAsUser: 1654
  runAsGroup: 1654
