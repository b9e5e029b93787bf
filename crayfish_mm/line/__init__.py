"""Acting on a stream: the trigger and its rules, the log, MQTT, Modbus and the live page. No torch."""
