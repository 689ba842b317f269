"""Amazon Bedrock: Converse, and Claude's Messages on its ``invoke`` routes."""
