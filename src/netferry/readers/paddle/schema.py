"""The protobuf messages of the legacy format, and of the weights file that both formats use."""

from netferry.formats import protobuf

MESSAGES = protobuf.messages(
    "netferry_paddle",
    {
        "Program": "1 blocks Block*",
        "Block": "1 index int32, 3 vars Var*, 4 ops Op*",
        "Var": "1 name string, 2 type VarType, 3 persistable bool",
        "VarType": "1 kind int32, 3 dense Dense",
        "Dense": "1 tensor TensorDesc",
        "TensorDesc": "1 dtype int32, 2 dims int64*",
        "Op": "1 inputs Slot*, 2 outputs Slot*, 3 type string, 4 attrs Attr*",
        "Slot": "1 name string, 2 variables string*",
        "Attr": "1 name string, 2 kind int32, 3 i int32, 4 f float, 5 s string, 6 ints int32*, 7 floats float*, "
        "8 strings string*, 10 b bool, 11 bools bool*, 12 block int32, 13 l int64, 14 blocks int32*, 15 longs int64*, "
        "16 doubles double*, 17 var string, 18 vars string*, 19 d double, 20 scalar Scalar, 21 scalars Scalar*",
        "Scalar": "1 kind int32, 2 b bool, 3 i int64, 4 r double",
    },
)
