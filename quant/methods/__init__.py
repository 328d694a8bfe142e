"""The accuracy methods. Each is `(FloatModel, Statistics, Plan) -> Plan`, and changes nothing."""
