# .ci/protos checks the .proto files against baseline.binpb. FILE is the strictest rule set: it also
# keeps names, which recipes and the generated code depend on.
version: v2
breaking:
  use:
    - FILE
